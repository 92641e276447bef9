"""Lightning: a module for each task, their data, and the schedules and update rules that they train by."""
