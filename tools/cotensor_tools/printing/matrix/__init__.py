"""Prints the stages that are built around a product. The header files hold their loops; the rest is generated."""
