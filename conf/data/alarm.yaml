name: alarm
