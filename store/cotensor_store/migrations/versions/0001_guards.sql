-- What PostgreSQL itself refuses. `cotensor ledger init` replaces the first two functions.
CREATE FUNCTION may_write(kind text) RETURNS boolean LANGUAGE sql STABLE RETURN false;
CREATE FUNCTION may_index(subject text) RETURNS boolean LANGUAGE sql STABLE RETURN false;

CREATE FUNCTION owns(relation oid) RETURNS boolean LANGUAGE sql STABLE
RETURN (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = relation);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = 'the ledger is append-only';
END $$;

CREATE TRIGGER events_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON events EXECUTE FUNCTION refuse_change();
CREATE TRIGGER blobs_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON blobs EXECUTE FUNCTION refuse_change();

-- The search path is fixed, so that a writer cannot put its own table or operator in the place of one named here.
-- A plan made while the table was small would scan it all for each event of a restore.
CREATE FUNCTION check_event() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, public, pg_temp SET enable_seqscan = off AS $$
DECLARE
    -- The json operators fail on \u0000. Escaped backslashes go first, so that only real escapes are replaced.
    event json := replace(replace(convert_from(NEW.body, 'UTF8'), E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd');
    previous text := repeat('0', 64);
    content json;
    kinds text[];
    agrees boolean;
BEGIN
    IF NEW.sequence <> 1 THEN
        SELECT hash INTO previous FROM events WHERE sequence = NEW.sequence - 1;
        IF NOT FOUND THEN
            RAISE integrity_constraint_violation USING MESSAGE = format('event %s would leave a gap', NEW.sequence);
        END IF;
    END IF;
    IF NEW.hash <> encode(sha256(convert_to(previous, 'UTF8') || NEW.body), 'hex') THEN
        RAISE integrity_constraint_violation USING MESSAGE = format('event %s would break the chain', NEW.sequence);
    END IF;

    -- Parsers differ on which of two equal keys counts, so there may not be two.
    SELECT array_agg(value) FILTER (WHERE key = 'sequence') = ARRAY[NEW.sequence::text]
           AND array_agg(value) FILTER (WHERE key = 'campaign') = ARRAY[NEW.campaign::text]
           AND array_agg(value) FILTER (WHERE key = 'key') = ARRAY[NEW.key::text]
           AND count(*) FILTER (WHERE key = 'record') = 1,
           min(value) FILTER (WHERE key = 'record')
    INTO agrees, content FROM json_each_text(event);
    SELECT array_agg(value) INTO kinds FROM json_each_text(content) WHERE key = 'kind';
    IF (agrees AND cardinality(kinds) = 1) IS NOT TRUE THEN
        RAISE integrity_constraint_violation
        USING MESSAGE = format('event %s is ambiguous, or does not match its columns', NEW.sequence);
    END IF;

    IF may_write(kinds[1]) IS NOT TRUE THEN
        IF NOT owns(TG_RELID) THEN
            RAISE insufficient_privilege
            USING MESSAGE = format('%s may not write a record of kind %s', current_user, left(kinds[1], 40));
        END IF;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER events_check BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION check_event();

CREATE FUNCTION check_lookup() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, public, pg_temp AS $$
BEGIN
    IF may_index(NEW.subject) IS NOT TRUE THEN
        IF NOT owns(TG_RELID) THEN
            RAISE insufficient_privilege USING MESSAGE = format('%s may not add a lookup of this kind', current_user);
        END IF;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER lookups_check BEFORE INSERT ON lookups FOR EACH ROW EXECUTE FUNCTION check_lookup();

-- A server reads an outline in place of its event, so one that was added later could hide a revocation.
CREATE FUNCTION check_outline() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, public, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF NOT EXISTS (SELECT 1 FROM events WHERE sequence = NEW.sequence AND xmin = pg_current_xact_id()::xid) THEN
        IF may_index('') IS NOT TRUE AND NOT owns(TG_RELID) THEN
            RAISE insufficient_privilege USING MESSAGE = format('%s may outline only what it appends', current_user);
        END IF;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER outlines_check BEFORE INSERT ON outlines FOR EACH ROW EXECUTE FUNCTION check_outline();
