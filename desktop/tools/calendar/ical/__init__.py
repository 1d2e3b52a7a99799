"""Pure functions on iCalendar and vCard text. It is untrusted, so call them with `run_in_worker`."""
