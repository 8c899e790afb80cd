"""Runs the migrations inside the caller's transaction, so that a crash leaves none half done."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
