"""Drawing of tables and arrays that were computed elsewhere."""
