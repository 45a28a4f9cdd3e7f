drop table if exists customers;
drop table if exists orders;
create table customers(id integer primary key, name text, town integer);
create table orders(id integer primary key, customer integer, price integer, note text);
insert into customers
    select value, printf('%x', value * 2654435761 % 16777213), value * 31 % 17
    from generate_series(1, 100 * $rounds);
insert into orders
    select value, 1 + value * value % (100 * $rounds), value * 7919 % 997, hex(value * 40503)
    from generate_series(1, 1000 * $rounds);
create index by_customer on orders(customer, price);
select town, count(*), sum(price) from customers join orders on customer = customers.id
    group by town order by 3 desc limit 5;
select name from customers
    where exists (select 1 from orders where customer = customers.id and note like '%3337%')
    order by name limit 5;
update orders set price = price + 1 where price % 3 = 0;
delete from orders where price > 900;
select count(distinct price), max(note) from orders;
