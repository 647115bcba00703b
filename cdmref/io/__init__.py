"""Reading tables as people save them: files, headers, long form, and matching items by name."""
