"""Support for small models on llama.cpp: constrained steps, bounded output and a saved prompt prefix."""
