# Database clients and query templates. See methods.yaml for the methods of connections and results.
- does: query
  names: [sql, query, execute, sqldf, read_gbq, read_sql, read_sql_query]
- does: view
  names: [register]
- does: keep
  names: [text, Template]
