"""What suites build on: seeded data, servers, load, and the printed table."""
