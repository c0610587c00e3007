# Stands in for a model that mends the failing test. Its first try is wrong, for the check to catch.
- calls:
    - {tool: read_file, arguments: {path: cart.py}}
- calls:
    - tool: replace_in_file
      arguments: {path: cart.py, old_text: sum(price for, new_text: sum(price + quantity for}
- Quantities now count.
- text: "The check got 355, not 800: I added the quantity where I should multiply."
  calls:
    - tool: replace_in_file
      arguments: {path: cart.py, old_text: price + quantity, new_text: price * quantity}
- The total now multiplies each price by its quantity.
