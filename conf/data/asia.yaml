name: asia
