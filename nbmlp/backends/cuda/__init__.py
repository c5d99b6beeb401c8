"""The CUDA back end. Nothing here is imported until a model asks for a GPU."""
