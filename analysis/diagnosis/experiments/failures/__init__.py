"""The methods of the failure search: what counts as a failure, and which start states predict one."""
