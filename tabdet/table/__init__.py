"""Any frame or array to a schema, encoded columns and row keys."""
