"""Approval policy, approval requests and the previews that they show."""
