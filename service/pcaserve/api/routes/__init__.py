"""One module of routes per resource. `app.create_app` includes them all."""
