defaults: [ieee_schema]
