"""Delivery of alert events from the durable outbox to receivers."""
