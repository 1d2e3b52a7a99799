"""Running one turn: the loop with its step configuration, providers and spending limit."""
