defaults: [mimic_schema]
