# The replies that stand in for a model in `blitz demo`.
- text: I'll start by running the tests, to see the failure for myself.
  delay: 0.4
  calls:
    - {tool: run_shell_command, arguments: {command: python3 -m unittest}}
- text: One test fails. Next, the test and the code that it covers.
  delay: 0.4
  calls:
    - {tool: read_file, arguments: {path: test_cart.py}}
    - {tool: read_file, arguments: {path: cart.py}}
- text: "`total` adds up the prices but ignores each quantity."
  delay: 0.4
  calls:
    - tool: replace_in_file
      arguments: {path: cart.py, old_text: sum(price for, new_text: sum(price * quantity for}
- delay: 0.4
  calls:
    - {tool: run_shell_command, arguments: {command: python3 -m unittest}}
- delay: 0.4
  text: |
    Fixed. `total` in cart.py:3 left out the quantity, so every line counted once.
    Both tests now pass with `python3 -m unittest`.
