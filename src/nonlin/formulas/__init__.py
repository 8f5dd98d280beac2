"""The mathematics of every built-in function, and the names that other libraries give them."""
