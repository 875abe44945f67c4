"""Write, store, rebase and retire a project's patches."""
