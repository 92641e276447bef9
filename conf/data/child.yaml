name: child
