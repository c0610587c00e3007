# Stands in for a model that adds another function, with its test.
- delay: 0.3
  calls:
    - tool: create_file
      arguments:
        path: shipping.py
        content: |
          def shipping(cents):
              return 0 if cents >= 5000 else 499
    - tool: create_file
      arguments:
        path: test_shipping.py
        content: |
          import unittest

          from shipping import shipping


          class ShippingTest(unittest.TestCase):
              def test_large_orders_ship_free(self):
                  self.assertEqual([shipping(4999), shipping(5000)], [499, 0])
- text: Added `shipping`, and its test.
