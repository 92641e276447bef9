name: jsb
