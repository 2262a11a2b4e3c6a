"""A thin adapter over `api` for each build backend. Only its own folder or file knows a backend."""
