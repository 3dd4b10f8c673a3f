defaults: [planted_schema]
