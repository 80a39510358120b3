"""Finding an environment by its name, and the environments whose ids the lab supplies itself."""
