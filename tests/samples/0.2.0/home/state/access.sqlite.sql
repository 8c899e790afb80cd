BEGIN TRANSACTION;
CREATE TABLE accounts (
	name TEXT NOT NULL, 
	members TEXT NOT NULL, 
	default_for TEXT NOT NULL, 
	period TEXT NOT NULL, 
	cpu_seconds BIGINT, 
	gpu_seconds BIGINT, parent TEXT, shares BIGINT, member_shares TEXT DEFAULT '{}' NOT NULL, limits TEXT DEFAULT '{}' NOT NULL, is_deleted BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "accounts" VALUES('past','@root root','','ever',NULL,NULL,NULL,1,'{}','{}',0);
INSERT INTO "accounts" VALUES('lab','root','','year',3600000000,3600000,NULL,1,'{}','{}',0);
INSERT INTO "accounts" VALUES('group','','','ever',NULL,NULL,'lab',3,'{}','{}',0);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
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
INSERT INTO "audit" VALUES(1,1798782470,'root','the island''s own socket','SetAccount','name=past add_members=root,@root','done');
INSERT INTO "audit" VALUES(2,1798782470,'root','the island''s own socket','SetAccount','name=lab add_members=root period=year cpu_seconds=3600000000 gpu_seconds=3600000','done');
INSERT INTO "audit" VALUES(3,1798782470,'root','the island''s own socket','SetAccount','name=group parent=lab shares=3','done');
INSERT INTO "audit" VALUES(4,1798782470,'root','the island''s own socket','CreateToken','id=1 name=revoked user=root scopes=read,submit created=2027-01-01T05:47:50Z expires=2027-01-31T05:47:50Z','done');
INSERT INTO "audit" VALUES(5,1798782470,'root','the island''s own socket','RevokeToken','id=1','done');
INSERT INTO "audit" VALUES(6,1798782470,'root','the island''s own socket','CreateToken','id=2 name=portal user=root scopes=read,submit,delegate created=2027-01-01T05:47:50Z expires=2027-01-31T05:47:50Z acts_for=@root','done');
INSERT INTO "audit" VALUES(7,1798782470,'root','the island''s own socket','CreateToken','id=3 name=sample user=root scopes=read,submit created=2027-01-01T05:47:50Z expires=2027-01-31T05:47:50Z','done');
INSERT INTO "audit" VALUES(8,1798782473,'root','the island''s own socket','DrainNodes','names=w5 reason=''a fan is broken''','done');
INSERT INTO "audit" VALUES(9,1798782473,'root','the island''s own socket','Submit','kind=KIND_JOB name=true nodes=2 partition=whole duration=1h guarantee=True requeue=2 priority=5 notify=end mail=ada@example.org idempotency_key=cc05a9814400794269902d8d473c685a','done');
INSERT INTO "audit" VALUES(10,1798782473,'root','the island''s own socket','Submit','kind=KIND_RESERVATION name=maintenance exclusive=True partition=whole on=w[1-4] duration=1h at=2027-03-22T05:47:53Z maintenance=True idempotency_key=de9b4dc412c4760f9534bcc38d6b5f22','done');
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
INSERT INTO "ledger" VALUES(1,'root','past','naïve ''name''',NULL,1,0,1798782470,1798782470,0,0,1,12,1798786070,1);
INSERT INTO "ledger" VALUES(3,'root','past','script',NULL,1,0,1798782470,1798782470,0,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(4,'root','past','script',NULL,1,0,1798782470,1798782470,0,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(5,'root','past','sleep',NULL,1,0,1798782470,1798782471,1,0,1,12,NULL,NULL);
INSERT INTO "ledger" VALUES(6,'root','past','no-such-command',NULL,1,0,1798782471,1798782471,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "ledger" VALUES(7,'root','lab','echo',NULL,1,0,1798782471,1798782471,0,0,0,12,NULL,NULL);
INSERT INTO "ledger" VALUES(9,'root','lab','make.pilot',NULL,1,0,1798782472,1798782472,0,0,262,42,NULL,NULL);
INSERT INTO "ledger" VALUES(10,'root','lab','make.pilot',NULL,1,0,1798782472,1798782473,1,0,227,42,NULL,NULL);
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
INSERT INTO "tokens" VALUES(1,'f8640c64033eb994d8d3c036b51ba2bd5d162fe42e4adedaa221c335175e0fad','revoked','root','read submit','',NULL,NULL,1798782470,4954974470,NULL,1798782470,NULL);
INSERT INTO "tokens" VALUES(2,'bd703d874800712c9b88878a75aa892569b6c3d00f931fd3dc57e82748451159','portal','root','delegate read submit','@root',NULL,NULL,1798782470,4954974470,NULL,NULL,NULL);
INSERT INTO "tokens" VALUES(3,'25d67fc4bea6a43ce154f0b74483f02e68333c1f8f578af13779553b73117e16','sample','root','read submit','',NULL,NULL,1798782470,4954974470,NULL,NULL,NULL);
CREATE INDEX ledger_by_end ON ledger ("end");
CREATE INDEX ledger_by_account ON ledger (account, "end");
COMMIT;
