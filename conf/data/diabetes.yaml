defaults: [diabetes_schema]
