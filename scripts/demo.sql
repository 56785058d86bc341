-- Fills, indexes and queries a table of orders.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, product TEXT, cents INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
INSERT INTO orders SELECT i, i * 7919 % 10007, 'product ' || (i * i % 997), i * 104729 % 9973 FROM n;
SELECT count(*) || ' orders inserted' FROM orders;
CREATE INDEX by_customer ON orders(customer);
SELECT 'best customer: ' || customer FROM orders GROUP BY customer ORDER BY sum(cents) DESC LIMIT 1;
SELECT 'best product: ' || product FROM orders GROUP BY product ORDER BY sum(cents) DESC LIMIT 1;
