# Stands in for a model that adds a function, with its test.
- delay: 0.3
  calls:
    - tool: create_file
      arguments:
        path: discount.py
        content: |
          def discounted(cents, percent):
              return cents * (100 - percent) // 100
    - tool: create_file
      arguments:
        path: test_discount.py
        content: |
          import unittest

          from discount import discounted


          class DiscountTest(unittest.TestCase):
              def test_a_quarter_off(self):
                  self.assertEqual(discounted(800, 25), 600)
- text: Added `discounted`, and its test.
