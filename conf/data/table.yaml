defaults: [table_schema]
