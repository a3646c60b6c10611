import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import javax.sql.DataSource;

/** A real database, with hooks through which a thread fails or delays its own connections. */
final class FaultyDatabase {
    interface Hook { void run() throws Exception; }

    /** Each hook runs once. */
    final ThreadLocal<Hook> beforeConnect = new ThreadLocal<>();
    final ThreadLocal<Hook> afterCommit = new ThreadLocal<>();
    final ThreadLocal<Boolean> isSender = ThreadLocal.withInitial(() -> false);
    /** Whether threads other than the senders may connect. */
    volatile boolean admitsChecks;
    private final String url;

    FaultyDatabase(String url) { this.url = url; }

    DataSource source() {
        return proxy(DataSource.class, (self, method, arguments) -> connect());
    }

    /** Without hooks. */
    long count(String rows) throws SQLException {
        try (var db = DriverManager.getConnection(url); var select = db.createStatement()) {
            var row = select.executeQuery("SELECT COUNT(*) FROM " + rows);
            row.next();
            return row.getLong(1);
        }
    }

    private Connection connect() throws Exception {
        if (!admitsChecks && !isSender.get()) throw new SQLException("refused");
        fire(beforeConnect);
        Connection real = DriverManager.getConnection(url);
        return proxy(Connection.class, (self, method, arguments) -> {
            try {
                Object result = method.invoke(real, arguments);
                if (method.getName().equals("commit")) fire(afterCommit);
                return result;
            } catch (InvocationTargetException e) {
                throw e.getCause();
            }
        });
    }

    private static void fire(ThreadLocal<Hook> hooks) throws Exception {
        Hook hook = hooks.get();
        hooks.remove();
        if (hook != null) hook.run();
    }

    private static <T> T proxy(Class<T> type, InvocationHandler handler) {
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
    }
}
