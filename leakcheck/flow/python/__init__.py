"""An abstract interpreter that builds the dataflow graph of Python code without executing it."""
