-- Between the last migration and this one, src/store/upgrade.rs has moved what these held. SQL could
-- not, since it takes the sealing keys.
DROP TABLE evidence, plain_api_keys;
