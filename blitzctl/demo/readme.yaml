# Stands in for the model of the demo's second run.
- delay: 1.5
  calls:
    - tool: create_file
      arguments: {path: README.md, content: "# Shop\n\n`cart.total` gives the price of a cart, in cents.\n"}
- {text: Added a README., delay: 0.4}
