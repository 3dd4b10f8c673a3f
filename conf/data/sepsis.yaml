defaults: [sepsis_schema]
