# Stands in for the model of the demo's first run. Its first try is wrong, for the check to catch.
- text: I'll read the code, and have qa find out what the failing test expects.
  delay: 0.5
  calls:
    - {tool: read_file, arguments: {path: cart.py}}
    - tool: invoke_agent
      arguments: {agent_name: qa, prompt: "What does the failing test in test_cart.py expect?"}
- delay: 0.4
  calls:
    - tool: replace_in_file
      arguments: {path: cart.py, old_text: sum(price for, new_text: sum(price + quantity for}
- {text: Quantities now count., delay: 0.4}
- text: "The check got 355, not 800: I added the quantity where I should multiply."
  delay: 0.4
  calls:
    - tool: replace_in_file
      arguments: {path: cart.py, old_text: price + quantity, new_text: price * quantity}
- {text: "`total` in cart.py:3 now multiplies each price by its quantity.", delay: 0.4}
