//! All that PostgreSQL and Redis hold. The tables and keys are discovered, so one that is added later is covered.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::AssertSqlSafe;

use crate::support::*;

pub type Tables = BTreeMap<String, BTreeSet<String>>;
/// Each key, with each of its members.
pub type Members = BTreeSet<(String, Vec<u8>)>;

/// The tables that hold nothing of any tenant. Tests must fill every other, and see it emptied.
pub const OF_THE_DEPLOYMENT: [&str; 4] = ["_sqlx_migrations", "deployment", "paused_lanes", "sealing_keys"];

/// What the stores held at one time.
pub struct Baseline(pub Tables, Members);

impl Baseline {
    pub async fn take(app: &App) -> Self {
        Self(tables(app).await, of_tenants(redis(app).await))
    }

    pub async fn assert_restored(&self, app: &App) {
        let Self(tables, members) = Self::take(app).await;
        let mut changed = changed(&self.0, &tables);
        changed.retain(|table| !OF_THE_DEPLOYMENT.contains(table));
        assert_eq!(changed, [""; 0]);
        let differences = members.symmetric_difference(&self.1).map(|(key, _)| key);
        assert_eq!(Vec::from_iter(differences), [""; 0]);
    }
}

/// Every row of every table, but for what changes by itself: leases, and the index of `numeroExterne`.
pub async fn tables(app: &App) -> Tables {
    let (mut connection, mut tables) = (app.connect().await, Tables::new());
    let names = sqlx::query_scalar::<_, String>(
        "SELECT relname::text FROM pg_stat_user_tables WHERE relname NOT IN ('replicas', 'number_indexing')",
    );
    for name in names.fetch_all(&mut connection).await.unwrap() {
        let rows = format!("SELECT (to_jsonb(t) - 'externe')::text FROM {name} t");
        let rows =
            sqlx::query_scalar::<_, String>(AssertSqlSafe(rows)).fetch_all(&mut connection).await.unwrap();
        tables.insert(name, rows.into_iter().collect());
    }
    tables
}

/// The names of the tables whose rows differ.
pub fn changed<'a>(before: &Tables, after: &'a Tables) -> Vec<&'a str> {
    after.iter().filter(|(name, rows)| before[*name] != **rows).map(|(name, _)| name.as_str()).collect()
}

pub async fn redis(app: &App) -> Members {
    // One script, so that no ticket moves between two keys while they are read.
    let script = "
        local all = {}
        for _, key in ipairs(redis.call('KEYS', '*')) do
            local kind, members = redis.call('TYPE', key).ok, {}
            if kind == 'string' then members = { redis.call('GET', key) }
            elseif kind == 'zset' then members = redis.call('ZRANGE', key, 0, -1)
            elseif kind == 'set' then members = redis.call('SMEMBERS', key)
            elseif kind == 'hash' then members = redis.call('HKEYS', key)
            elseif kind == 'stream' then
                for i, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do members[i] = table.concat(entry[2]) end
            else error('a key of type ' .. kind) end
            for _, member in ipairs(members) do all[#all + 1] = { key, member } end
        end
        return all";
    app.redis_command::<Vec<(String, Vec<u8>)>>(&["EVAL", script, "0"]).await.into_iter().collect()
}

/// Leaves out what lanes and replicas keep about themselves, which changes with no tenant's doing.
fn of_tenants(mut members: Members) -> Members {
    members.retain(|(key, member)| {
        let is_route_hold = key.contains(":holds") && member.len() == 1;
        !is_route_hold
            && ![":duty:", ":hints", ":calls:", ":state:", ":slots"].iter().any(|part| key.contains(part))
    });
    members
}
