"""Tools' JSON Schemas: walking them, and rewriting them into a form that the API accepts."""
