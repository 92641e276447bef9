name: cancer
