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
INSERT INTO "audit" VALUES(1,1798221334,'root','the island''s own socket','SetAccount','name=past add_members=root,@root','done');
INSERT INTO "audit" VALUES(2,1798221334,'root','the island''s own socket','SetAccount','name=lab add_members=root period=year cpu_seconds=3600000000 gpu_seconds=3600000','done');
INSERT INTO "audit" VALUES(3,1798221334,'root','the island''s own socket','CreateToken','id=1 name=revoked user=root scopes=read,submit created=2026-12-25T17:55:34Z expires=2027-01-24T17:55:34Z','done');
INSERT INTO "audit" VALUES(4,1798221334,'root','the island''s own socket','RevokeToken','id=1','done');
INSERT INTO "audit" VALUES(5,1798221334,'root','the island''s own socket','CreateToken','id=2 name=portal user=root scopes=read,submit,delegate created=2026-12-25T17:55:34Z expires=2027-01-24T17:55:34Z acts_for=@root','done');
INSERT INTO "audit" VALUES(6,1798221334,'root','the island''s own socket','CreateToken','id=3 name=sample user=root scopes=read,submit created=2026-12-25T17:55:34Z expires=2027-01-24T17:55:34Z','done');
INSERT INTO "audit" VALUES(7,1798221341,'root','the island''s own socket','DrainNodes','names=w5 reason=''a fan is broken''','done');
INSERT INTO "audit" VALUES(8,1798221341,'root','the island''s own socket','Submit','kind=KIND_JOB name=true nodes=2 partition=whole duration=1h guarantee=True requeue=2 priority=5 notify=end mail=ada@example.org idempotency_key=4b3f7e8f49756c932e13f5c2c02f0840','done');
INSERT INTO "audit" VALUES(9,1798221343,'root','the island''s own socket','Submit','kind=KIND_RESERVATION name=maintenance exclusive=True partition=whole on=w[1-4] duration=1h at=2027-03-15T17:55:43Z maintenance=True idempotency_key=f28bb5237f2016767c7750746176d536','done');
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
INSERT INTO "ledger" VALUES(1,'root','past','naïve ''name''',NULL,1,0,1798221334,1798221334,0,0,1,15,1798224934,1);
INSERT INTO "ledger" VALUES(3,'root','past','script',NULL,1,0,1798221334,1798221334,0,0,1,15,NULL,NULL);
INSERT INTO "ledger" VALUES(4,'root','past','script',NULL,1,0,1798221334,1798221334,0,0,1,15,NULL,NULL);
INSERT INTO "ledger" VALUES(5,'root','past','sleep',NULL,1,0,1798221334,1798221336,2,0,1,15,NULL,NULL);
INSERT INTO "ledger" VALUES(6,'root','past','no-such-command',NULL,1,0,1798221336,1798221336,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "ledger" VALUES(7,'root','lab','echo',NULL,1,0,1798221336,1798221336,0,0,1,15,NULL,NULL);
INSERT INTO "ledger" VALUES(9,'root','lab','make.pilot',NULL,1,0,1798221339,1798221340,1,0,274,41,NULL,NULL);
INSERT INTO "ledger" VALUES(10,'root','lab','make.pilot',NULL,1,0,1798221340,1798221341,1,0,245,41,NULL,NULL);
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
INSERT INTO "tokens" VALUES(1,'c8b4d1f4a88fac63481a331e75e578899975bccbb821ad83f03b2a2c4503bcc2','revoked','root','read submit','',NULL,NULL,1798221334,4954413334,NULL,1798221334,NULL);
INSERT INTO "tokens" VALUES(2,'d66ea0a97cd1eea576214365685b97efc48e8811f773301a0e6832a949ac7168','portal','root','delegate read submit','@root',NULL,NULL,1798221334,4954413334,NULL,NULL,NULL);
INSERT INTO "tokens" VALUES(3,'25d67fc4bea6a43ce154f0b74483f02e68333c1f8f578af13779553b73117e16','sample','root','read submit','',NULL,NULL,1798221334,4954413334,NULL,NULL,NULL);
CREATE INDEX ledger_by_end ON ledger ("end");
CREATE INDEX ledger_by_account ON ledger (account, "end");
COMMIT;
