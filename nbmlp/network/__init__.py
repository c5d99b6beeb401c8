"""The three contracts that plugins fill, and the network that is traced from them."""
