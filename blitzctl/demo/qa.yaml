# Stands in for the model of the task that the demo's first run starts.
- delay: 0.4
  calls:
    - {tool: read_file, arguments: {path: test_cart.py}}
- {text: "It expects 800 for two items at 250 and three at 100, so quantities must count.", delay: 0.4}
