"""Reading, creating and editing .xlsx workbooks."""
