"""Skills: task instructions that the user provides in SKILL.md files."""
