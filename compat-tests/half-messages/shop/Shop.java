import java.sql.Connection;
import java.sql.SQLException;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;

/**
 * {@code Shop pay|check SERVER TOPIC JDBC_URL}
 *
 * <p>With {@code pay} it makes a payment in each way that one can go, prints what the application
 * is told of each, and dies amid eight more. With {@code check} it only answers checks.
 */
public final class Shop {
    private final FaultyDatabase database;
    private final Decisions decisions;
    private final Payments payments;
    private final boolean isPostgres;

    private Shop(String server, String topic, String url) throws Exception {
        database = new FaultyDatabase(url);
        decisions = new Decisions(database.source());
        payments = new Payments(server, topic, decisions);
        isPostgres = url.startsWith("jdbc:postgresql:");
    }

    public static void main(String[] words) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var shop = new Shop(words[1], words[2], words[3]);
        if (words[0].equals("pay")) {
            shop.pay();
            shop.dieAmidPayments();
        }
        shop.database.isSender.set(true);
        shop.decisions.prune();
        shop.database.admitsChecks = true;
        System.out.println("checking");
        hang();
    }

    private void pay() {
        report(1, () -> payments.pay(1));
        send(2, db -> {
            throw new IllegalStateException("declined");
        });
        // The application swallows an error that has ended its transaction.
        send(3, db -> {
            try (var statement = db.createStatement()) {
                // MySQL rolls back in this way after a deadlock.
                statement.execute(isPostgres ? "SELECT 1 / 0" : "ROLLBACK");
            } catch (SQLException e) {
                System.err.println(e);
            }
        });
        send(4, db -> {
            database.admitsChecks = true;
            waitUntil(() -> database.count(waitingChecks()) > 0);
        });
        database.beforeConnect.set(() -> {
            String rollbacks = "gimbal_decisions WHERE is_commit = 0";
            // Payments 2 and 3 have one each.
            waitUntil(() -> database.count(rollbacks) > 2);
            database.admitsChecks = false;
        });
        send(5, db -> {});
        database.afterCommit.set(Shop::loseConnection);
        send(6, db -> {});
        database.afterCommit.set(() -> database.beforeConnect.set(Shop::loseConnection));
        send(7, db -> {});
    }

    /** Payments 11 to 14 have committed, and 15 to 18 have not. The broker is told of none. */
    private void dieAmidPayments() throws InterruptedException {
        var stuck = new CountDownLatch(8);
        FaultyDatabase.Hook stick = () -> {
            stuck.countDown();
            hang();
        };
        for (long number = 11; number <= 18; number++) {
            long payment = number;
            new Thread(() -> {
                database.afterCommit.set(stick);
                send(payment, db -> {
                    if (payment > 14) stick.run();
                });
                throw new IllegalStateException("payment " + payment + " has ended");
            }).start();
        }
        stuck.await();
        Runtime.getRuntime().halt(0);
    }

    private String waitingChecks() {
        return isPostgres
                ? "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"
                : "information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT IGNORE%'";
    }

    private void send(long payment, Decisions.Work afterInsert) {
        report(payment, () -> payments.send(payment, db -> {
            insert(db, payment);
            afterInsert.run(db);
        }));
    }

    private void report(long payment, FaultyDatabase.Hook send) {
        database.isSender.set(true);
        String told = "committed";
        try {
            send.run();
        } catch (Exception e) {
            e.printStackTrace();
            told = e instanceof Decisions.OutcomeUnknown ? "unknown" : "failed";
        }
        System.out.println("payment " + payment + " " + told);
    }

    private static void insert(Connection db, long payment) throws SQLException {
        try (var insert = db.createStatement()) {
            insert.executeUpdate("INSERT INTO payments (id) VALUES (" + payment + ")");
        }
    }

    private static void loseConnection() throws SQLException {
        throw new SQLException("the connection is lost");
    }

    private static void waitUntil(Callable<Boolean> condition) throws Exception {
        while (!condition.call()) Thread.sleep(100);
    }

    private static void hang() throws InterruptedException {
        Thread.sleep(Long.MAX_VALUE);
    }
}
