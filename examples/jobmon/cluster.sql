INSERT INTO cluster_type (name) VALUES ('watchbill');
INSERT INTO cluster (name, cluster_type_id)
  SELECT 'watchbill', id FROM cluster_type WHERE name = 'watchbill';
INSERT INTO queue (name, cluster_id, parameters)
  SELECT 'local:default', id, '{}' FROM cluster WHERE name = 'watchbill';
