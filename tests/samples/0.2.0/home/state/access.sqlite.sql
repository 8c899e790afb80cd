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
INSERT INTO "audit" VALUES(1,1798722557,'root','the island''s own socket','SetAccount','name=past add_members=root,@root','done');
INSERT INTO "audit" VALUES(2,1798722557,'root','the island''s own socket','SetAccount','name=lab add_members=root period=year cpu_seconds=3600000000 gpu_seconds=3600000','done');
INSERT INTO "audit" VALUES(3,1798722557,'root','the island''s own socket','CreateToken','id=1 name=revoked user=root scopes=read,submit created=2026-12-31T13:09:17Z expires=2027-01-30T13:09:17Z','done');
INSERT INTO "audit" VALUES(4,1798722557,'root','the island''s own socket','RevokeToken','id=1','done');
INSERT INTO "audit" VALUES(5,1798722557,'root','the island''s own socket','CreateToken','id=2 name=portal user=root scopes=read,submit,delegate created=2026-12-31T13:09:17Z expires=2027-01-30T13:09:17Z acts_for=@root','done');
INSERT INTO "audit" VALUES(6,1798722557,'root','the island''s own socket','CreateToken','id=3 name=sample user=root scopes=read,submit created=2026-12-31T13:09:17Z expires=2027-01-30T13:09:17Z','done');
INSERT INTO "audit" VALUES(7,1798722561,'root','the island''s own socket','DrainNodes','names=w5 reason=''a fan is broken''','done');
INSERT INTO "audit" VALUES(8,1798722561,'root','the island''s own socket','Submit','kind=KIND_JOB name=true nodes=2 partition=whole duration=1h guarantee=True requeue=2 priority=5 notify=end mail=ada@example.org idempotency_key=537393688349371990bc1a74f0d0310c','done');
INSERT INTO "audit" VALUES(9,1798722561,'root','the island''s own socket','Submit','kind=KIND_RESERVATION name=maintenance exclusive=True partition=whole on=w[1-4] duration=1h at=2027-03-21T13:09:21Z maintenance=True idempotency_key=9534e5f29136b5e3ccd6264c1c7cd9e3','done');
CREATE TABLE counters (
	name TEXT NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "counters" VALUES('booked',71);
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
INSERT INTO "ledger" VALUES(1,'root','past','naïve ''name''',NULL,1,0,1798722557,1798722557,0,0,1,12,1798726157,1);
INSERT INTO "ledger" VALUES(3,'root','past','script',NULL,1,0,1798722557,1798722557,0,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(4,'root','past','script',NULL,1,0,1798722557,1798722557,0,0,2,12,NULL,NULL);
INSERT INTO "ledger" VALUES(5,'root','past','sleep',NULL,1,0,1798722557,1798722558,1,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(6,'root','past','no-such-command',NULL,1,0,1798722558,1798722558,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "ledger" VALUES(7,'root','lab','echo',NULL,1,0,1798722558,1798722558,0,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(9,'root','lab','make.pilot',NULL,1,0,1798722560,1798722560,0,0,424,42,NULL,NULL);
INSERT INTO "ledger" VALUES(10,'root','lab','make.pilot',NULL,1,0,1798722560,1798722561,1,0,217,42,NULL,NULL);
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
INSERT INTO "tokens" VALUES(1,'a1ed8af6aee5dc424ce427ff6c8214029f5bc62cb93c7913d5fa5b96e4e5d18e','revoked','root','read submit','',NULL,NULL,1798722557,4954914557,NULL,1798722557,NULL);
INSERT INTO "tokens" VALUES(2,'d92c4fb9279efe76c400723d89af424f4fda1cc0138aa6eb6965a441ef842150','portal','root','delegate read submit','@root',NULL,NULL,1798722557,4954914557,NULL,NULL,NULL);
INSERT INTO "tokens" VALUES(3,'25d67fc4bea6a43ce154f0b74483f02e68333c1f8f578af13779553b73117e16','sample','root','read submit','',NULL,NULL,1798722557,4954914557,NULL,NULL,NULL);
CREATE INDEX ledger_by_end ON ledger ("end");
CREATE INDEX ledger_by_account ON ledger (account, "end");
COMMIT;
