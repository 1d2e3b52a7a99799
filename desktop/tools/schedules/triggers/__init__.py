"""The triggers of automations: new mail and new files. Checking a trigger calls no model."""
