"""Execution of the model's tool calls: the gate that prepares, approves and runs each one."""
