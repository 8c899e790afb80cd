BEGIN TRANSACTION;
CREATE TABLE accounts (
	name TEXT NOT NULL, 
	members TEXT NOT NULL, 
	default_for TEXT NOT NULL, 
	period TEXT NOT NULL, 
	cpu_seconds BIGINT, 
	gpu_seconds BIGINT, 
	PRIMARY KEY (name)
);
INSERT INTO "accounts" VALUES('past','@root root','','ever',NULL,NULL);
INSERT INTO "accounts" VALUES('lab','root','','year',3600000000,3600000);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	user TEXT NOT NULL, 
	via TEXT NOT NULL, 
	action TEXT NOT NULL, 
	details TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1798224577,'root','the island''s own socket','SetAccount','name=past add_members=root,@root','done');
INSERT INTO "audit" VALUES(2,1798224577,'root','the island''s own socket','SetAccount','name=lab add_members=root period=year cpu_seconds=3600000000 gpu_seconds=3600000','done');
INSERT INTO "audit" VALUES(3,1798224577,'root','the island''s own socket','CreateToken','id=1 name=revoked user=root scopes=read,submit created=2026-12-25T18:49:37Z expires=2027-01-24T18:49:37Z','done');
INSERT INTO "audit" VALUES(4,1798224577,'root','the island''s own socket','RevokeToken','id=1','done');
INSERT INTO "audit" VALUES(5,1798224577,'root','the island''s own socket','CreateToken','id=2 name=portal user=root scopes=read,submit,delegate created=2026-12-25T18:49:37Z expires=2027-01-24T18:49:37Z acts_for=@root','done');
INSERT INTO "audit" VALUES(6,1798224577,'root','the island''s own socket','CreateToken','id=3 name=sample user=root scopes=read,submit created=2026-12-25T18:49:37Z expires=2027-01-24T18:49:37Z','done');
INSERT INTO "audit" VALUES(7,1798224583,'root','the island''s own socket','DrainNodes','names=w5 reason=''a fan is broken''','done');
INSERT INTO "audit" VALUES(8,1798224583,'root','the island''s own socket','Submit','kind=KIND_JOB name=true nodes=2 partition=whole duration=1h guarantee=True requeue=2 priority=5 notify=end mail=ada@example.org idempotency_key=a5916195db0ec716b4041bbbd7e9507a','done');
INSERT INTO "audit" VALUES(9,1798224583,'root','the island''s own socket','Submit','kind=KIND_RESERVATION name=maintenance exclusive=True partition=whole on=w[1-4] duration=1h at=2027-03-15T18:49:43Z maintenance=True idempotency_key=fcb8004d80b2a94fb7fa54a1d44ab7b1','done');
CREATE TABLE counters (
	name TEXT NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "counters" VALUES('booked',69);
CREATE TABLE ledger (
	id INTEGER NOT NULL, 
	user TEXT NOT NULL, 
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	breach TEXT, 
	jobs BIGINT NOT NULL, 
	reservations BIGINT NOT NULL, 
	start BIGINT NOT NULL, 
	"end" BIGINT NOT NULL, 
	cpu_seconds BIGINT NOT NULL, 
	gpu_seconds BIGINT NOT NULL, 
	cpu_time_ms BIGINT, 
	peak_memory_mib BIGINT, 
	deadline BIGINT, 
	met BOOLEAN, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger" VALUES(1,'root','past','naïve ''name''',NULL,1,0,1798224577,1798224577,0,0,1,12,1798228177,1);
INSERT INTO "ledger" VALUES(3,'root','past','script',NULL,1,0,1798224577,1798224577,0,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(4,'root','past','script',NULL,1,0,1798224577,1798224577,0,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(5,'root','past','sleep',NULL,1,0,1798224577,1798224578,1,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(6,'root','past','no-such-command',NULL,1,0,1798224578,1798224578,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "ledger" VALUES(7,'root','lab','echo',NULL,1,0,1798224578,1798224578,0,0,0,13,NULL,NULL);
INSERT INTO "ledger" VALUES(9,'root','lab','make.pilot',NULL,1,0,1798224581,1798224582,1,0,213,41,NULL,NULL);
INSERT INTO "ledger" VALUES(10,'root','lab','make.pilot',NULL,1,0,1798224582,1798224583,1,0,194,41,NULL,NULL);
CREATE TABLE tokens (
	id INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	user TEXT NOT NULL, 
	scopes TEXT NOT NULL, 
	acts_for TEXT NOT NULL, 
	host TEXT, 
	host_key TEXT, 
	created BIGINT NOT NULL, 
	expires BIGINT NOT NULL, 
	campaign BIGINT, 
	revoked BIGINT, 
	parent BIGINT, 
	PRIMARY KEY (id), 
	CONSTRAINT one_token_a_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES(1,'f54573caf3b4e014f0f04d74a9e5f01cf89ce6b8ba65ab694f379da44645afeb','revoked','root','read submit','',NULL,NULL,1798224577,4954416577,NULL,1798224577,NULL);
INSERT INTO "tokens" VALUES(2,'308a5be18527379d8e10a379317f654e3c0f17ae0467110ec97bfabce8431fe4','portal','root','delegate read submit','@root',NULL,NULL,1798224577,4954416577,NULL,NULL,NULL);
INSERT INTO "tokens" VALUES(3,'25d67fc4bea6a43ce154f0b74483f02e68333c1f8f578af13779553b73117e16','sample','root','read submit','',NULL,NULL,1798224577,4954416577,NULL,NULL,NULL);
CREATE INDEX ledger_by_end ON ledger ("end");
CREATE INDEX ledger_by_account ON ledger (account, "end");
COMMIT;
